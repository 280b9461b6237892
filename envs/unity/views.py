"""Alternative schemas for the player's messages, which move the per-agent work into protobuf's C parser.

Occurrences of a message field that is declared singular are merged, which concatenates their repeated fields.
Packed numbers that are declared as bytes can be passed directly to NumPy.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "number name type", with * for repeated.
_MESSAGES = {
    # A request, with each behavior's records left as bytes.
    "Request": ["1 header Header", "2 output Output"],
    "Header": ["1 status int32"],
    "Output": ["1 step Step", "2 initialization bytes"],
    "Step": ["2 behaviors Behavior*", "3 side_channel bytes"],
    "Behavior": ["1 name string", "2 records bytes"],
    # The individual records, without their observations.
    "RecordList": ["1 records Record*"],
    "Record": [
        "7 reward float",
        "8 done bool",
        "9 interrupted bool",
        "10 id int32",
        "11 mask bytes",
        "14 group int32",
        "15 group_reward float",
    ],
    # The records merged into one. A default value is not serialized, so it is missing from its column.
    "MergedList": ["1 columns Columns"],
    "Columns": [
        "7 reward float*",
        "8 done bool*",
        "9 interrupted bool*",
        "10 id int32*",
        "11 mask bytes*",
        "13 observations Observations",
        "14 group int32*",
        "15 group_reward float*",
    ],
    "Observations": ["1 shapes bytes*", "3 pngs bytes*", "4 floats Floats"],
    "Floats": ["1 chunks bytes*"],
}


def _build_message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="views.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, declaration in map(str.split, fields):
            type_name = declaration.removesuffix("*")
            field = message.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_OPTIONAL if type_name == declaration else field.LABEL_REPEATED
            if type_name in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
    descriptors = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(descriptor) for name, descriptor in descriptors.items()}


_classes = _build_message_classes()
Request, RecordList, MergedList = _classes["Request"], _classes["RecordList"], _classes["MergedList"]
