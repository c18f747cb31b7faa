"""What steps many envs at once, in this process or in workers."""
