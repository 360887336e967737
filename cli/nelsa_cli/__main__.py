"""For `torchrun -m nelsa_cli`."""

from nelsa_cli.main import main

main()
