from evalfleet.cli.app import main

main()
