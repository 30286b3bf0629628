"""Embedded, unless `REDIS_URL` and `DATABASE_URL` name a cluster. See docs/configuration.md."""

import math
from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ
from huggingface_hub.constants import HF_HUB_CACHE

from kvdash.environment import each, one_of, url_with, variable
from kvdash.home import open_home, private_file, secret_key

env = environ.Env()
MIB = 1 << 20

# A wheel carries templates and static files inside the package; a checkout keeps them beside it.
_package = Path(__file__).resolve().parent
_assets = _package if (_package / "templates").is_dir() else _package.parent

KVDASH_HOME = open_home()
KVDASH_URL = variable("KVDASH_URL", url_with("http", "https"), "such as https://kvdash.example.com").rstrip("/")
_model_folders = env.list("KVDASH_MODEL_FOLDERS", default=[]) or [str(KVDASH_HOME / "models"), HF_HUB_CACHE]
KVDASH_MODEL_FOLDERS = [Path(folder.strip()).expanduser().resolve() for folder in _model_folders]
KVDASH_TRUSTED_PROXIES = variable("KVDASH_TRUSTED_PROXIES", each(ip_network), "a list such as 127.0.0.1,10.0.0.0/8")
KVDASH_PROXY_USER_HEADER = env.str("KVDASH_PROXY_USER_HEADER", "")
KVDASH_PROXY_ROLE = variable("KVDASH_PROXY_ROLE", one_of("viewer", "operator", "admin"), "a role", "viewer")
KVDASH_CHANGES_A_MINUTE = variable("KVDASH_CHANGES_A_MINUTE", int, "a whole number", "3000")
REDIS_URL = variable("REDIS_URL", url_with("redis", "rediss"), "such as redis://redis:6379/0")
DATABASE_URL = variable(
    "DATABASE_URL", url_with("postgres", "postgresql", "sqlite"), "such as postgres://USER@HOST/NAME"
)

SECRET_KEY = env.str("KVDASH_SECRET_KEY", "") or secret_key(KVDASH_HOME)
DEBUG = False
ROOT_URLCONF = "kvdash.urls"
ASGI_APPLICATION = "kvdash.asgi.application"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.forms",
    "axes",
    "kvdash.accounts",
    "kvdash.profiles",
    "kvdash.planning",
    "kvdash.fleet",
    "kvdash.audits",
    "kvdash.live",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "kvdash.web.headers.PolicyMiddleware",
    "kvdash.web.problems.ProblemMiddleware",
    "kvdash.web.forms.ScriptedFormMiddleware",
    "kvdash.web.sessions.CookieKeepingSessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "kvdash.accounts.access.AccessMiddleware",
    "kvdash.accounts.throttle.ThrottleMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "kvdash.accounts.submissions.SubmissionMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]

# Pages

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["django.templatetags.static", "kvdash.web.figures"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
                "kvdash.navigation.navigation",
            ],
        },
    }
]
FORM_RENDERER = "kvdash.web.forms.Renderer"
STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
WHITENOISE_USE_FINDERS = True
NINJA_PAGINATION_CLASS = "kvdash.web.pagination.Pagination"

# Storage and messaging

DATABASES: dict[str, Any]
if DATABASE_URL:
    DATABASES = {"default": env.db_url("DATABASE_URL")}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": private_file(KVDASH_HOME / "kvdash.db")}}

_options = DATABASES["default"].setdefault("OPTIONS", {})
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # A deferred transaction that turns into a writer fails at once with "database is locked";
    # an immediate one waits.
    _options.update(transaction_mode="IMMEDIATE", timeout=20, init_command="PRAGMA journal_mode=WAL")
else:
    from kvdash.postgres import WatchedConnection

    _pool = {"min_size": 1, "max_size": 20, "timeout": 5, "reconnect_timeout": 3}
    _options.update(pool={**_pool, "connection_class": WatchedConnection}, connect_timeout=5)
    # Left to TCP, a query caught by a cut cable would hang for minutes after it is mended.
    _options.update(keepalives_idle=4, keepalives_interval=2, tcp_user_timeout=10_000)
    DATABASES["default"]["CONN_HEALTH_CHECKS"] = True

CHANNEL_LAYERS: dict[str, Any]
if not REDIS_URL:
    # By default a subscriber is dropped after a day,
    # or when a message has waited a minute, as in a laptop's sleep.
    _in_memory = {"capacity": 10_000, "expiry": math.inf, "group_expiry": math.inf}
    CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer", "CONFIG": _in_memory}}
else:
    # redis-py's default time-out is shorter than the blocking reads made through it.
    _redis = {"socket_timeout": 15, "socket_connect_timeout": 2, "max_connections": 1000}
    CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
            "CONFIG": {"hosts": [{"address": REDIS_URL, **_redis}]},
        }
    }

# Who may come in

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
]
LOGIN_URL = "accounts:sign-in"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = LOGIN_URL
AXES_HANDLER = "kvdash.accounts.lockout.Lockout"
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_CLIENT_IP_CALLABLE = "kvdash.accounts.proxy.client_address"
AXES_LOCKOUT_TEMPLATE = "accounts/locked_out.html"
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True

_public = urlsplit(KVDASH_URL)
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.list("KVDASH_ALLOWED_HOSTS", default=[])]
if _public.hostname:
    ALLOWED_HOSTS.append(_public.hostname)
    CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
if _public.scheme == "https":
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

# Cookies ignore ports, so Django's default names would clash with other applications on localhost.
SESSION_COOKIE_NAME = "kvdash_session"
CSRF_COOKIE_NAME = "kvdash_csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "kvdash.web.problems.csrf_failure"

# The largest request body, by the longest prefix of its path that is listed.
KVDASH_BODY_LIMITS_BYTES = {
    "/": 4 * MIB,
    "/v1/": 16 * MIB,
    "/diagnoses": 256 * MIB,
    "/api/v1/diagnoses": 256 * MIB,
    "/replays": 256 * MIB,
    "/api/v1/replays": 256 * MIB,
}
DATA_UPLOAD_MAX_MEMORY_SIZE = 16 * MIB
FILE_UPLOAD_PERMISSIONS = 0o600

_levels = ("debug", "info", "warning", "error")
_log_level = variable("KVDASH_LOG_LEVEL", one_of(*_levels), f"one of {', '.join(_levels)}", "info")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"level": "ERROR", "handlers": []},
        "kvdash": {"level": _log_level.upper()},
    },
}
