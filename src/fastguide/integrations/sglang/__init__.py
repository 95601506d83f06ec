"""For SGLang, which finds `plugin.register` through an entry point."""
