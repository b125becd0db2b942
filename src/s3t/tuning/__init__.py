"""`s3t tune`: from clips and questions to an adapter that is shown to help, or to keeping the base model."""
