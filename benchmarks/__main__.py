import pkgutil
import runpy
import sys

import benchmarks

names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
if len(sys.argv) < 2 or sys.argv[1] not in names:
    sys.exit(f"Name a benchmark: {', '.join(names)}")
runpy.run_module(f"benchmarks.{sys.argv.pop(1)}", run_name="__main__")
