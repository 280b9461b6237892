<!-- 3-D: four rigid legs, each with a swing joint and a lift joint. -->
<mujoco model="crab">
  <option timestep="0.02" integrator="implicitfast"/>
  <default>
    <geom type="capsule" size="0.04" conaffinity="0"/>
    <joint axis="0 1 0" stiffness="50" damping="2" armature="0.1"/>
    <motor gear="35" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body name="torso" pos="0 0 0.26">
      <freejoint/>
      <geom type="box" size="0.3 0.12 0.02"/>
      <body name="fore_left" pos="0.3 0.12 0">
        <joint name="fore_left_swing" range="-45 45"/>
        <joint name="fore_left_lift" axis="1 0 0" range="-30 30"/>
        <geom fromto="0 0 0 0 0.15 -0.2"/>
      </body>
      <body name="fore_right" pos="0.3 -0.12 0">
        <joint name="fore_right_swing" range="-45 45"/>
        <joint name="fore_right_lift" axis="-1 0 0" range="-30 30"/>
        <geom fromto="0 0 0 0 -0.15 -0.2"/>
      </body>
      <body name="hind_left" pos="-0.3 0.12 0">
        <joint name="hind_left_swing" range="-45 45"/>
        <joint name="hind_left_lift" axis="1 0 0" range="-30 30"/>
        <geom fromto="0 0 0 0 0.15 -0.2"/>
      </body>
      <body name="hind_right" pos="-0.3 -0.12 0">
        <joint name="hind_right_swing" range="-45 45"/>
        <joint name="hind_right_lift" axis="-1 0 0" range="-30 30"/>
        <geom fromto="0 0 0 0 -0.15 -0.2"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="fore_left_swing"/>
    <motor joint="fore_left_lift"/>
    <motor joint="fore_right_swing"/>
    <motor joint="fore_right_lift"/>
    <motor joint="hind_left_swing"/>
    <motor joint="hind_left_lift"/>
    <motor joint="hind_right_swing"/>
    <motor joint="hind_right_lift"/>
  </actuator>
</mujoco>
