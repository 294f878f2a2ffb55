"""What `status` and `doctor` say of settings that a daemon does not use yet."""

from kogd_comm.wire.messages import Report


def describe_change(report: Report) -> str | None:
    """What keeps the daemon from using the settings in its files, if anything."""
    if report.reloading:
        return f"a reload is under way: {report.reloading}"
    if report.config_changed and not report.automatic:
        cure = report.reload_error or "`kogd reload` on the daemon's machine applies it"
        return f"config.toml has changed; {cure}"
    return report.reload_error
