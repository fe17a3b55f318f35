from arraysplit_cli.cli.main import run

run()
