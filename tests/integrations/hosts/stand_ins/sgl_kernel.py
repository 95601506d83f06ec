"""Stands in for SGLang's compiled kernels, which have no CPU build. Each raises if it is called."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def kernel(*arguments, **named):
        raise NotImplementedError(f"sgl_kernel.{name} has no stand-in")

    return kernel
