"""StateGen (Sec. 3.1, App. A): scene programs, their rendering, their logs, and questions from the logs."""
