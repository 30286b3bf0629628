from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("fleet", "0001_initial")]

    operations = [migrations.RenameField("deployment", "is_trial", "is_verification")]
