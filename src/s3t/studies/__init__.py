"""Many runs and evaluations as one resumable job."""
