from stratagp.cli import main

main()
