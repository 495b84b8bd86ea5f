from vild.cli.main import main

main()
