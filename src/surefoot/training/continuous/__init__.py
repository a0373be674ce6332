"""The trainers of `sf.train` for a MuJoCo robot, which learn one task from its reward."""
