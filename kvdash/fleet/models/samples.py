from django.db import models

from kvdash.fleet.models.deployments import Deployment
from kvdash.fleet.models.watched import WatchedServer


class Series(models.Model):
    """The history of one workload. Only the field that is named for its kind is set."""

    deployment = models.OneToOneField(Deployment, null=True, blank=True, on_delete=models.CASCADE)
    server = models.OneToOneField(WatchedServer, null=True, blank=True, on_delete=models.CASCADE)
    sampled_s = models.BigIntegerField(default=0)
    counters = models.JSONField(default=dict, blank=True)
    """As each engine last reported them."""
    totals = models.JSONField(default=dict, blank=True)
    """What the counters have risen by since the first sample, through every restart."""

    def __str__(self) -> str:
        return f"history of {self.deployment or self.server}"


class Sample(models.Model):
    """`step_s` seconds from `start_s`.

    A time at which nothing could be read has no row, and a figure that is not reported is null.
    """

    series = models.ForeignKey(Series, on_delete=models.CASCADE, related_name="samples", db_index=False)
    step_s = models.PositiveIntegerField()
    start_s = models.BigIntegerField()
    readings = models.PositiveIntegerField(default=1)

    # Means of the readings
    usage = models.FloatField()
    cached_usage = models.FloatField(null=True, blank=True)
    host_usage = models.FloatField(null=True, blank=True)
    running = models.FloatField()
    waiting = models.FloatField()
    reported_hit_rate = models.FloatField(null=True, blank=True)
    replicas = models.FloatField(default=1)

    # Their peaks
    peak_usage = models.FloatField()
    peak_total_usage = models.FloatField(null=True, blank=True)
    """The usage of its engines, added up. It stands for the same load whether pods come or go."""
    peak_running = models.FloatField()
    peak_waiting = models.FloatField()
    peak_request_rate = models.FloatField(null=True, blank=True)
    """That of its busiest minute, and so null in a shorter step."""

    # What happened during the step
    preemptions = models.BigIntegerField(null=True, blank=True)
    prompt_tokens = models.BigIntegerField(null=True, blank=True)
    cached_tokens = models.BigIntegerField(null=True, blank=True)
    host_cached_tokens = models.BigIntegerField(null=True, blank=True)
    restarts = models.PositiveIntegerField(default=0)
    requests = models.BigIntegerField(null=True, blank=True)
    input_tokens = models.BigIntegerField(null=True, blank=True)
    output_tokens = models.BigIntegerField(null=True, blank=True)
    latencies = models.JSONField(null=True, blank=True)
    """The counters of the TTFT and TPOT histograms that rose."""
    counted_s = models.PositiveIntegerField(default=0)
    """The time in which the requests were counted. It reaches back to the sample before."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["series", "step_s", "start_s"], name="one_sample_a_step")]
        indexes = [models.Index(fields=["step_s", "start_s"], name="samples_by_age")]

    def __str__(self) -> str:
        return f"{self.step_s} s from {self.start_s}"
