<!-- Planar: a horizontal torso on two spring-loaded legs. -->
<mujoco model="dog">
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
      <geom fromto="-0.45 0 0 0.45 0 0" size="0.05"/>
      <body name="hind_thigh" pos="-0.45 0 0">
        <joint name="hind_hip" range="-45 45"/>
        <geom fromto="0 0 0 0.08 0 -0.17"/>
        <body name="hind_shin" pos="0.08 0 -0.17">
          <joint name="hind_knee" range="-45 45"/>
          <geom fromto="0 0 0 -0.08 0 -0.17"/>
        </body>
      </body>
      <body name="fore_thigh" pos="0.45 0 0">
        <joint name="fore_hip" range="-45 45"/>
        <geom fromto="0 0 0 -0.08 0 -0.17"/>
        <body name="fore_shin" pos="-0.08 0 -0.17">
          <joint name="fore_knee" range="-45 45"/>
          <geom fromto="0 0 0 0.08 0 -0.17"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hind_hip"/>
    <motor joint="hind_knee"/>
    <motor joint="fore_hip"/>
    <motor joint="fore_knee"/>
  </actuator>
</mujoco>
