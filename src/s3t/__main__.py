from s3t.cli import main

main()
