from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="activity",
            name="form_digest",
            field=models.CharField(blank=True, db_index=True, max_length=64),
        ),
    ]
