from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0003_rollouts"),
    ]

    operations = [
        migrations.AddField(
            model_name="sample",
            name="counted_s",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="sample",
            name="input_tokens",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="sample",
            name="latencies",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="sample",
            name="output_tokens",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="sample",
            name="peak_request_rate",
            field=models.FloatField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="sample",
            name="requests",
            field=models.BigIntegerField(blank=True, null=True),
        ),
    ]
