"""The words that everything else uses: world, tool, scenario, fault, budget, trajectory."""
