"""The HTML templates of this package."""

import jinja2


def render_template(name: str, **values: object) -> str:
    """Render the template file `name`, with all text in `values` escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lissom.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(name).render(**values)
