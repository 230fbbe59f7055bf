from shapekin.cli import main

main()
