"""Small helpers with no knowledge of idkmesh: file locks, atomic writes and async tasks."""
