"""An import hook, installed by importing this module, that makes mlagents-envs importable under current protobuf.

Its generated modules are in a style that protobuf 4 rejects, so each is rebuilt from the descriptor in its source.
`import unigym` imports this module, so all other imports are deferred until a generated module is loaded.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_PACKAGE = "mlagents_envs.communicator_objects"


class _DescriptorLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        import ast
        import re

        from google.protobuf import descriptor_pb2, descriptor_pool
        from google.protobuf.internal import builder

        source = self.get_data(self.path).decode()
        serialized = ast.literal_eval("b" + re.findall(r"serialized_pb=_b\((.*)\)", source)[0])
        for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
            import_module(dependency.removesuffix(".proto").replace("/", ".") + "_pb2")
        descriptor = vars(module)["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(serialized)
        builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
        builder.BuildTopDescriptorsAndMessages(descriptor, module.__name__, vars(module))


class _GeneratedModuleFinder:
    def find_spec(self, name: str, path: list[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not (name.startswith(_PACKAGE) and name.endswith("_pb2")):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _DescriptorLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _GeneratedModuleFinder())  # type: ignore[arg-type]
