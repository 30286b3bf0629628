from django.urls import path

from kvdash.accounts.views import activity, sessions, tokens, users

app_name = "accounts"
urlpatterns = [
    path("sign-in", sessions.with_password, name="sign-in"),
    path("sign-in/<slug:secret>", sessions.with_link, name="link"),
    path("sign-out", sessions.sign_out, name="sign-out"),
    path("account", sessions.account, name="account"),
    path("users", users.index, name="users"),
    path("users/new", users.add, name="add-user"),
    path("users/<int:user_id>", users.edit, name="user"),
    path("users/<int:user_id>/link", users.new_link, name="new-link"),
    path("tokens", tokens.index, name="tokens"),
    path("tokens/new", tokens.add, name="add-token"),
    path("tokens/<int:token_id>/revoke", tokens.revoke, name="revoke-token"),
    path("activity", activity.index, name="activity"),
]
