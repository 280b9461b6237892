<!-- Planar: a short torso, a long hind leg and a foreleg without a knee. -->
<mujoco model="hare">
  <option timestep="0.02" integrator="implicitfast"/>
  <default>
    <geom type="capsule" size="0.04" conaffinity="0"/>
    <joint axis="0 1 0" stiffness="80" damping="2.5" armature="0.1"/>
    <motor gear="50" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body name="torso" pos="0 0 0.4">
      <joint type="slide" axis="1 0 0" stiffness="0" damping="0" armature="0"/>
      <joint type="slide" axis="0 0 1" stiffness="0" damping="0" armature="0"/>
      <joint stiffness="0" damping="0" armature="0"/>
      <geom fromto="-0.42 0 0 0.4 0 -0.06" size="0.055"/>
      <body name="hind_thigh" pos="-0.42 0 0">
        <joint name="hind_hip" range="-50 50"/>
        <geom fromto="0 0 0 0.12 0 -0.17"/>
        <body name="hind_shin" pos="0.12 0 -0.17">
          <joint name="hind_knee" range="-50 50"/>
          <geom fromto="0 0 0 -0.12 0 -0.17"/>
        </body>
      </body>
      <body name="foreleg" pos="0.4 0 -0.06">
        <joint name="shoulder" range="-40 40"/>
        <geom fromto="0 0 0 0 0 -0.28"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hind_hip"/>
    <motor joint="hind_knee"/>
    <motor joint="shoulder"/>
  </actuator>
</mujoco>
