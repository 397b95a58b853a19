from bayesfilter.cli import main

main()
