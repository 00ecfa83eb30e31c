"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_SESSION_ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_APPEND_ONLY = "the audit trail is append-only"


def upgrade() -> None:
    op.create_table(
        "alert_channels",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=True),
        sa.Column("secret", sa.Text(), nullable=True),
        sa.Column("email", sa.Text(), nullable=True),
        sa.Column("banks", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("silenced_until", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("alert_channels_key")),
        sa.UniqueConstraint("name", name=op.f("alert_channels_name_unique")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "alerts",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("bank", sa.Text(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("changes", sa.JSON(), nullable=False),
        sa.Column("acknowledged_by", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("alerts_key")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "audit_trail",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("bank", sa.Text(), nullable=True),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("details", sa.JSON(none_as_null=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("audit_trail_key")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("audit_trail_bank_id_index"), "audit_trail", ["bank", "id"], unique=False)
    op.create_index(op.f("audit_trail_subject_index"), "audit_trail", ["subject"], unique=False)
    op.create_table(
        "banks",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sandbox", sa.Boolean(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("finished", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("banks_key")),
        sa.UniqueConstraint("name", name=op.f("banks_name_unique")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "critical_values",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("packed", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("critical_values_key")),
    )
    op.create_table(
        "grants",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("token_digest", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("grants_key")),
    )
    op.create_index(op.f("grants_expires_at_index"), "grants", ["expires_at"], unique=False)
    op.create_table(
        "responses",
        sa.Column("session_id", _SESSION_ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("item", sa.Text(), nullable=False),
        sa.Column("score", sa.Integer(), nullable=False),
        sa.Column("response_time", sa.Double(), nullable=True),
        sa.Column("marks", sa.Integer(), nullable=False),
        sa.Column("answered_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("session_id", "position", name=op.f("responses_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tokens",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("banks", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("tokens_key")),
        sa.UniqueConstraint("digest", name=op.f("tokens_digest_unique")),
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("tokens_name_index"),
        "tokens",
        ["name"],
        unique=True,
        sqlite_where=sa.text("revoked_at IS NULL"),
        postgresql_where=sa.text("revoked_at IS NULL"),
    )
    op.create_table(
        "alert_deliveries",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("alert_id", sa.BigInteger(), nullable=False),
        sa.Column("channel_id", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("sent_at", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["alert_id"], ["alerts.id"], name=op.f("alert_deliveries_alert_id_reference")
        ),
        sa.ForeignKeyConstraint(
            ["channel_id"],
            ["alert_channels.id"],
            name=op.f("alert_deliveries_channel_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("alert_deliveries_key")),
    )
    op.create_index(
        op.f("alert_deliveries_alert_id_index"), "alert_deliveries", ["alert_id"], unique=False
    )
    op.create_index(
        op.f("alert_deliveries_due_at_index"), "alert_deliveries", ["due_at"], unique=False
    )
    op.create_table(
        "bank_versions",
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("after_test", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"],
            ["banks.id"],
            name=op.f("bank_versions_bank_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("bank_id", "version", name=op.f("bank_versions_key")),
    )
    op.create_table(
        "checkpoints",
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("place", sa.JSON(), nullable=False),
        sa.Column("standings", sa.LargeBinary(), nullable=False),
        sa.Column("detector", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"],
            ["banks.id"],
            name=op.f("checkpoints_bank_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("bank_id", name=op.f("checkpoints_key")),
    )
    op.create_table(
        "exams",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"], ["banks.id"], name=op.f("exams_bank_id_reference"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("exams_key")),
        sa.UniqueConstraint("name", name=op.f("exams_name_unique")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("exams_bank_id_index"), "exams", ["bank_id"], unique=False)
    op.create_table(
        "finished_tests",
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("session_id", _SESSION_ID, nullable=False),
        sa.Column("first_position", sa.Integer(), nullable=False),
        sa.Column("end_position", sa.Integer(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"],
            ["banks.id"],
            name=op.f("finished_tests_bank_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("bank_id", "number", name=op.f("finished_tests_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "item_statuses",
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("item", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("flagged_at", sa.BigInteger(), nullable=True),
        sa.Column("decided_after_test", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"],
            ["banks.id"],
            name=op.f("item_statuses_bank_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("bank_id", "item", name=op.f("item_statuses_key")),
    )
    op.create_table(
        "monitors",
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("commits", sa.BigInteger(), nullable=False),
        sa.Column("tests_read", sa.BigInteger(), nullable=False),
        sa.Column("revision_read", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("progress", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("heartbeat_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"], ["banks.id"], name=op.f("monitors_bank_id_reference"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("bank_id", name=op.f("monitors_key")),
    )
    op.create_table(
        "readings",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("item", sa.Text(), nullable=False),
        sa.Column("packed", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"], ["banks.id"], name=op.f("readings_bank_id_reference"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("readings_key")),
    )
    op.create_index(
        op.f("readings_bank_id_generation_item_index"),
        "readings",
        ["bank_id", "generation", "item"],
        unique=False,
    )
    op.create_table(
        "result_reviews",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("session_id", _SESSION_ID, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("correction", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["bank_id"],
            ["banks.id"],
            name=op.f("result_reviews_bank_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("result_reviews_key")),
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("result_reviews_session_id_index"), "result_reviews", ["session_id"], unique=False
    )
    op.create_table(
        "sessions",
        sa.Column("id", _SESSION_ID, nullable=False),
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("bank_version", sa.Integer(), nullable=False),
        sa.Column("exam_id", sa.BigInteger(), nullable=True),
        sa.Column("edition_id", sa.BigInteger(), nullable=True),
        sa.Column("external_id", sa.Text(), nullable=True),
        sa.Column("section_id", sa.Text(), nullable=True),
        sa.Column("examinee", sa.Text(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=True),
        sa.Column("site", sa.Text(), nullable=True),
        sa.Column("group_name", sa.Text(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("extended_time", sa.Double(), nullable=True),
        sa.Column("seen_before", sa.LargeBinary(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("stop_reason", sa.Text(), nullable=True),
        sa.Column("decision", sa.Text(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.Column("paused_at", sa.Double(), nullable=True),
        sa.Column("check_at", sa.Double(), nullable=True),
        sa.Column("monitored", sa.Integer(), nullable=False),
        sa.Column("touched_at", sa.Double(), nullable=False),
        sa.Column("pending", sa.Integer(), nullable=True),
        sa.Column("pending_marks", sa.Integer(), nullable=False),
        sa.Column("estimate", sa.Text(), nullable=True),
        sa.Column("history", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"], ["banks.id"], name=op.f("sessions_bank_id_reference"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("sessions_key")),
        sa.UniqueConstraint(
            "bank_id", "external_id", name=op.f("sessions_bank_id_external_id_unique")
        ),
        sa.UniqueConstraint(
            "exam_id", "examinee", "attempt", name=op.f("sessions_exam_id_examinee_attempt_unique")
        ),
    )
    op.create_index(
        op.f("sessions_check_at_index"),
        "sessions",
        ["check_at"],
        unique=False,
        sqlite_where=sa.text("check_at IS NOT NULL"),
        postgresql_where=sa.text("check_at IS NOT NULL"),
    )
    op.create_index(op.f("sessions_exam_id_id_index"), "sessions", ["exam_id", "id"], unique=False)
    op.create_table(
        "status_changes",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("bank_id", sa.BigInteger(), nullable=False),
        sa.Column("item", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("after_test", sa.BigInteger(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("automatic", sa.Boolean(), nullable=False),
        sa.Column("old", sa.Text(), nullable=False),
        sa.Column("new", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("obstacle", sa.Text(), nullable=True),
        sa.Column("evidence", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("unalerted", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bank_id"],
            ["banks.id"],
            name=op.f("status_changes_bank_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("status_changes_key")),
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("status_changes_bank_id_id_index"), "status_changes", ["bank_id", "id"], unique=False
    )
    op.create_index(
        op.f("status_changes_bank_id_item_index"),
        "status_changes",
        ["bank_id", "item"],
        unique=False,
    )
    op.create_index(
        op.f("status_changes_unalerted_index"), "status_changes", ["unalerted"], unique=False
    )
    op.create_table(
        "editions",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("exam_id", sa.BigInteger(), nullable=False),
        sa.Column("exam_version", sa.Integer(), nullable=False),
        sa.Column("bank_version", sa.Integer(), nullable=False),
        sa.Column("usage", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["exam_id"], ["exams.id"], name=op.f("editions_exam_id_reference"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("editions_key")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("editions_exam_id_index"), "editions", ["exam_id"], unique=False)
    op.create_table(
        "exam_versions",
        sa.Column("exam_id", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("after_test", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["exam_id"],
            ["exams.id"],
            name=op.f("exam_versions_exam_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("exam_id", "version", name=op.f("exam_versions_key")),
    )
    op.create_table(
        "sections",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("exam_id", sa.BigInteger(), nullable=False),
        sa.Column("configuration", sa.Text(), nullable=False),
        sa.Column("ended", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["exam_id"], ["exams.id"], name=op.f("sections_exam_id_reference"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("sections_key")),
    )
    op.create_table(
        "people",
        sa.Column("id", _SERIAL, primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, unique=True),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("banks", sa.JSON(none_as_null=True)),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("signed_in_at", sa.Double()),
        sa.Column("disabled_at", sa.Double()),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("person_id", sa.BigInteger(), sa.ForeignKey("people.id")),
        sa.Column("token_id", sa.BigInteger(), sa.ForeignKey("tokens.id")),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "sign_in_links",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("token_id", sa.BigInteger(), sa.ForeignKey("tokens.id"), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "password_attempts",
        sa.Column("id", _SERIAL, primary_key=True),
        sa.Column("name_digest", sa.Text(), nullable=False, index=True),
        sa.Column("address", sa.Text(), nullable=False, index=True),
        sa.Column("at", sa.Double(), nullable=False),
    )
    heartbeat = op.create_table(
        "heartbeat",
        sa.Column("id", _SERIAL, primary_key=True),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.bulk_insert(heartbeat, [{"at": 0}])
    if op.get_bind().dialect.name == "sqlite":
        for change in "UPDATE", "DELETE":
            op.execute(
                f"CREATE TRIGGER audit_trail_no_{change.lower()} BEFORE {change} ON audit_trail "
                f"BEGIN SELECT RAISE(ABORT, '{_APPEND_ONLY}'); END"
            )
        return
    op.execute(
        "CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN RAISE EXCEPTION '{_APPEND_ONLY}'; END $$"
    )
    op.execute(
        "CREATE TRIGGER audit_trail_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_trail "
        "EXECUTE FUNCTION refuse_audit_change()"
    )
    # These are rewritten constantly: compression would cost more than it saves, and free room
    # lets a session's next version stay on its page.
    op.execute("ALTER TABLE editions ALTER usage SET STORAGE EXTERNAL")
    op.execute("ALTER TABLE checkpoints ALTER detector SET STORAGE EXTERNAL")
    op.execute("ALTER TABLE checkpoints ALTER standings SET STORAGE EXTERNAL")
    op.execute("ALTER TABLE sessions SET (fillfactor = 70)")
