from django.urls import path

from kvdash.profiles.views import hardware, models

app_name = "profiles"
urlpatterns = [
    path("hardware", hardware.index, name="hardware"),
    path("hardware/new", hardware.edit, name="add-hardware"),
    path("hardware/import", hardware.import_list, name="import-hardware"),
    path("hardware/<int:profile_id>", hardware.edit, name="edit-hardware"),
    path("hardware/<int:profile_id>/delete", hardware.delete, name="delete-hardware"),
    path("models", models.index, name="models"),
    path("models/new", models.add, name="add-model"),
    path("models/<int:profile_id>", models.detail, name="model"),
    path("models/<int:profile_id>/repin", models.repin, name="repin-model"),
    path("models/<int:profile_id>/delete", models.delete, name="delete-model"),
    path("hub-token", models.hub_token, name="hub-token"),
]
