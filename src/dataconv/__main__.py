from dataconv.cli import main

main()
