"""Running a schedule: programs, their memory, and the threads that share their tasks."""
