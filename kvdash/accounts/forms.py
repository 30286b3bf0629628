from django import forms

from kvdash.accounts.roles import Role
from kvdash.accounts.services.tokens import DEFAULT_DAYS, MAX_DAYS

ROLE_HELP = "A viewer reads. An operator also saves, deploys and prompts. An admin also manages users and secrets."


class NewUserForm(forms.Form):
    username = forms.CharField(label="Name", max_length=150)
    role = forms.TypedChoiceField(choices=Role.choices, coerce=Role, help_text=ROLE_HELP)


class UserForm(forms.Form):
    role = forms.TypedChoiceField(choices=Role.choices, coerce=Role, help_text=ROLE_HELP)
    is_active = forms.BooleanField(
        label="Active", required=False, help_text="A disabled user cannot sign in, and their tokens stop working."
    )


class TokenForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="What will use it, such as Prometheus or a pipeline.")
    role = forms.TypedChoiceField(choices=Role.choices, coerce=Role, help_text=ROLE_HELP)
    days = forms.IntegerField(label="Days until it expires", initial=DEFAULT_DAYS, min_value=1, max_value=MAX_DAYS)
