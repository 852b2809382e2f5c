from deploy.grafana.source.files import DIRECTORY, render_all

for name, text in render_all().items():
    (DIRECTORY / name).write_text(text)
