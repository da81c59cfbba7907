"""The read-only web app: routes and templates. The figures come from `tracetap_analysis`."""
