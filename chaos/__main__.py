from chaos.cli.main import main

raise SystemExit(main())
