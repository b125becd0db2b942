"""Question files, lists of clips and files of replies. Every field of one gets a role, or is reported or refused."""
