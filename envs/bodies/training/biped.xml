<!-- Planar: an upright torso on two legs. Statically unstable. -->
<mujoco model="biped">
  <option timestep="0.02" integrator="implicitfast"/>
  <default>
    <geom type="capsule" size="0.04" conaffinity="0"/>
    <joint axis="0 1 0" stiffness="80" damping="2.5" armature="0.1"/>
    <motor gear="40" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body name="torso" pos="0 0 0.76">
      <joint type="slide" axis="1 0 0" stiffness="0" damping="0" armature="0"/>
      <joint type="slide" axis="0 0 1" stiffness="0" damping="0" armature="0"/>
      <joint stiffness="0" damping="0" armature="0"/>
      <geom fromto="0 0 -0.1 0 0 0.15" size="0.07"/>
      <body name="left_thigh" pos="0 0 -0.1">
        <joint name="left_hip" range="-50 50"/>
        <geom fromto="0 0 0 0.08 0 -0.3"/>
        <body name="left_shin" pos="0.08 0 -0.3">
          <joint name="left_knee" range="-40 40"/>
          <geom fromto="0 0 0 0.1 0 -0.3"/>
        </body>
      </body>
      <body name="right_thigh" pos="0 0 -0.1">
        <joint name="right_hip" range="-60 40"/>
        <geom fromto="0 0 0 -0.02 0 -0.3"/>
        <body name="right_shin" pos="-0.02 0 -0.3">
          <joint name="right_knee" range="-40 40"/>
          <geom fromto="0 0 0 -0.16 0 -0.3"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="left_hip"/>
    <motor joint="left_knee"/>
    <motor joint="right_hip"/>
    <motor joint="right_knee"/>
  </actuator>
</mujoco>
