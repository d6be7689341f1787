"""The process that runs a job, and the code that starts and watches it."""
