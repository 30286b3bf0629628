from django.urls import path

from kvdash.fleet.discovery import views

app_name = "discovery"
urlpatterns = [
    path("sources", views.index, name="sources"),
    path("sources/new", views.edit, name="add"),
    path("sources/<int:source_id>", views.show, name="source"),
    path("sources/<int:source_id>/edit", views.edit, name="edit"),
    path("sources/<int:source_id>/delete", views.delete, name="delete"),
]
