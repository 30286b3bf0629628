from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0006_peak_total_usage"),
    ]

    operations = [
        migrations.AddField(
            model_name="sample",
            name="replicas",
            field=models.FloatField(default=1),
        ),
        migrations.AddField(
            model_name="watchedserver",
            name="enforce_eager",
            field=models.BooleanField(blank=True, null=True),
        ),
    ]
