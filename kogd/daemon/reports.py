"""Builds the daemon's status report and its list of models."""

import os

import msgspec

from kogd import __version__
from kogd.config import paths
from kogd.config.settings import address_of
from kogd.daemon.metrics import Metrics
from kogd.daemon.router import Router
from kogd.daemon.service import ServedModel
from kogd.errors import RequestError
from kogd.providers.local.pool import Pool
from kogd_comm.wire.messages import Purpose, Report, WorkerReport


def report_on(router: Router, metrics: Metrics, *, automatic: bool) -> Report:
    settings = router.settings
    report = Report(
        ready=router.refusal is None,
        pid=os.getpid(),
        kogd_version=__version__,
        automatic=automatic,
        state="ready",
        model=_upstream_model(router),
        backend="upstream",
        backend_reason="the model is none",
        active_requests=len(list(router.open_jobs)),
        address=address_of(settings.socket),
        log=str(paths.log_file(settings.slot)) if automatic else None,
        config_digest=settings.config_digest,
        daemon_digest=settings.daemon_digest,
        download_digest=settings.download_digest,
        settings={name: choice.text for name, choice in settings.choices.items()},
        workers=tuple(report for pool in router.pools for report in _worker_reports(pool)),
        remote_address=settings.listen_tcp,
        upstream=None if settings.upstream is None else settings.upstream.url,
        activity=metrics.activity(),
        suggestions=metrics.usage.rows(),
        error=router.refusal,
        tp=settings.tp,
        edit_model=None if router.edit_model is None else router.edit_model.description,
    )
    return report if router.main is None else _with_model(report, router.main, has_upstream=router.proxy is not None)


def without_owner_details(report: Report) -> Report:
    """Without what only the daemon's owner should see."""
    digests = dict.fromkeys(("config_digest", "daemon_digest", "download_digest"), "")
    return msgspec.structs.replace(
        report, settings={}, log=None, address="", upstream=None, reload_error=None, **digests
    )


def served_models(router: Router) -> list[ServedModel]:
    purposes: tuple[Purpose, ...] = ("complete", "refactor", "edit") if router.editing else ("complete", "refactor")
    models: dict[Pool | None, ServedModel] = {}
    for purpose in purposes:
        try:
            pool = router.pool_for(purpose)
        except RequestError:
            continue
        if purpose == "refactor" and pool is not None and pool.healthiest.model is None:
            pool = router.refactoring or pool  # until the main model has loaded, it is not known to follow instructions
        if pool is None:
            remote = None if router.proxy is None else router.proxy.upstream.last_seen
            served = ServedModel(_upstream_model(router), purpose, None, None)
            if remote is not None:
                served = ServedModel(served.name, purpose, remote.context_tokens, remote.infills)
        elif (model := pool.healthiest.model) is None:
            served = ServedModel(pool.healthiest.model_name, purpose, None, None)
        else:
            served = ServedModel(model.facts.model, purpose, model.facts.context_tokens, model.prompts.format.infills)
        models.setdefault(pool, served)
    return list(models.values())


def _upstream_model(router: Router) -> str:
    return (None if router.proxy is None else router.proxy.upstream.model) or "upstream"


def _with_model(report: Report, pool: Pool, *, has_upstream: bool) -> Report:
    healthiest = pool.healthiest
    # The upstream answers during the first load too, but whoever waits for `ready` then means the model.
    is_covered = has_upstream and (pool.is_down or healthiest.has_served)
    report = msgspec.structs.replace(
        report,
        ready=report.ready and (healthiest.state == "ready" or is_covered),
        state="loading" if pool.is_paused and healthiest.state == "unloaded" else healthiest.state,
        model=healthiest.model_name,
        backend=None,
        backend_reason="",
        error=report.error or healthiest.error,
        progress=healthiest.progress,
        worker_pid=healthiest.worker_pid,
    )
    if healthiest.model is None:
        return report
    facts = healthiest.model.facts
    return msgspec.structs.replace(
        report,
        model_reason=facts.model_reason,
        backend=facts.backend,
        backend_reason=facts.backend_reason,
        device=facts.device,
        dtype=facts.dtype,
        quantize=facts.quantize,
        context_tokens=facts.context_tokens,
    )


def _worker_reports(pool: Pool) -> list[WorkerReport]:
    return [
        WorkerReport(
            purpose=pool.purpose,
            model=supervisor.model_name,
            state=supervisor.state,
            device=None if supervisor.model is None else supervisor.model.facts.device,
            pid=supervisor.worker_pid,
            error=supervisor.error,
            requests=pool.ended_jobs[supervisor],
            follower_pids=supervisor.follower_pids,
        )
        for supervisor in pool.supervisors
    ]
