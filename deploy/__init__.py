"""Sources of the generated files in the Helm chart."""
