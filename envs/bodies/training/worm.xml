<!-- Planar: three segments on the ground. -->
<mujoco model="worm">
  <option timestep="0.02" integrator="implicitfast"/>
  <default>
    <geom type="capsule" size="0.04" conaffinity="0"/>
    <joint axis="0 1 0" stiffness="50" damping="2" armature="0.1"/>
    <motor gear="35" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body name="torso" pos="0 0 0.07">
      <joint type="slide" axis="1 0 0" stiffness="0" damping="0" armature="0"/>
      <joint type="slide" axis="0 0 1" stiffness="0" damping="0" armature="0"/>
      <joint stiffness="0" damping="0" armature="0"/>
      <geom fromto="-0.15 0 0 0.15 0 0" size="0.05"/>
      <body name="head" pos="0.15 0 0">
        <joint name="neck" range="-55 55"/>
        <geom fromto="0 0 0 0.3 0 0"/>
      </body>
      <body name="tail" pos="-0.15 0 0">
        <joint name="waist" range="-55 55"/>
        <geom fromto="0 0 0 -0.3 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="neck"/>
    <motor joint="waist"/>
  </actuator>
</mujoco>
