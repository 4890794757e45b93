from edgebayes.cli import main

main(prog_name="edgebayes")
