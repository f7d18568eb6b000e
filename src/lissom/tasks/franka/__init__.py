"""One MuJoCo scene with a Franka on a table, and the tasks on it. They need the sim extra."""

from lissom.tasks.extras import require_extra

require_extra("sim", "Franka", "mujoco", "mink", "franky_sim")
