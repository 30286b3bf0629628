from django.urls import path

from kvdash.fleet.watching import views

app_name = "watching"
urlpatterns = [
    path("watched-servers", views.index, name="servers"),
    path("watched-servers/new", views.edit, name="add"),
    path("watched-servers/<int:server_id>", views.show, name="server"),
    path("watched-servers/<int:server_id>/comparison", views.comparison, name="comparison"),
    path("watched-servers/<int:server_id>/edit", views.edit, name="edit"),
    path("watched-servers/<int:server_id>/delete", views.delete, name="delete"),
]
