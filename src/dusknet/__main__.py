from dusknet.cli import main

main()
