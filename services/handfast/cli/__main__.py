from handfast.cli import main

main()
