"""A knowledge base's deployments, and their schedules."""

from datetime import UTC, datetime
from uuid import UUID
from zoneinfo import available_timezones

from prefect._vendor.croniter.croniter import croniter  # What evaluates the schedules.
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule

from ragline.flows import flows
from ragline.pipeline.config import suggest
from ragline.schemas.config import Project, ScheduleSettings
from ragline.schemas.errors import RaglineError

SERVED = {
    "sync": flows.sync,
    "reconcile": flows.reconcile,
    "gc": flows.gc,
    "rebuild": flows.rebuild,
    "rollback": flows.rollback,
}


def schedules_of(settings: ScheduleSettings) -> dict[str, CronSchedule]:
    if (zone := settings.timezone) not in (zones := available_timezones()):
        raise RaglineError(f"schedule.timezone: {zone!r} is no IANA time zone{suggest(zone, zones)}.")
    crons = {"sync": settings.sync, "reconcile": settings.reconcile, "gc": settings.gc}
    return {key: _schedule(key, cron, zone) for key, cron in crons.items() if cron not in ("off", "")}


def _schedule(key: str, cron: str, zone: str) -> CronSchedule:
    try:
        # Prefect accepts 30 February.
        croniter(cron, datetime.now(UTC)).get_next()  # type: ignore[no-untyped-call]
        return CronSchedule(cron=cron, timezone=zone)
    except ValueError as error:
        raise RaglineError(
            f"schedule.{key}: {cron!r} is no cron expression that ever fires. "
            'Write minute, hour, day, month and weekday, as in "0 3 * * *", or "off".'
        ) from error


def deploy(client: SyncPrefectClient, project: Project, name: str) -> dict[UUID, str]:
    """Creates or updates the deployments, and gives each one's operation by its id."""
    schedules = schedules_of(project.config.schedule)
    config = str(project.file) if project.file else None
    return {
        client.create_deployment(
            flow_id=client.create_flow(flow),
            name=name,
            description=flow.description,
            schedules=[DeploymentScheduleCreate(schedule=schedules[key])] if key in schedules else [],
            parameters={"config": config, "state": str(project.state), "request": {}},
            parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
            tags=["ragline"],
            paused=False,
        ): key
        for key, flow in SERVED.items()
    }
