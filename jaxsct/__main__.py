from jaxsct.cli.main import program

program()
