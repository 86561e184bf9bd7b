"""Each feature is handed what it uses, and adds stages or built-ins. `sidecar.app.stages` lists them."""
