from eviction_planner.evals.live.commands import main

if __name__ == "__main__":
    raise SystemExit(main())
