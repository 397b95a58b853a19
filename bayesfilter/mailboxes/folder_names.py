"""The names that mail clients give to special folders, for when the server sets no special-use flag."""

JUNK_NAMES = (
    *("Junk", "Spam", "Junk E-mail", "Junk Email", "Junk Mail", "Junk-E-Mail", "Bulk Mail", "Spamverdacht"),
    *("Courrier indésirable", "Indésirables", "Pourriel", "Correo no deseado", "Posta indesiderata", "Lixo Eletrônico"),
    *("Ongewenste e-mail", "Ongewenst", "Skräppost", "Uønsket mail", "Søppelpost", "Roskaposti", "Wiadomości-śmieci"),
    *("Nevyžádaná pošta", "Levélszemét", "Спам", "Нежелательная почта", "迷惑メール", "垃圾邮件", "垃圾郵件"),
    *("정크 메일", "스팸함", "Bulk", "Unerwünscht", "Junkmail"),
)
TRASH_NAMES = (
    *("Trash", "Bin", "Recycle Bin", "Wastebasket", "Deleted", "Papierkorb", "Gelöschte", "Corbeille"),
    *("Éléments supprimés", "Papelera", "Elementos eliminados", "Paperera", "Cestino", "Posta eliminata", "Lixeira"),
    *("Lixo", "Itens Excluídos", "Itens Eliminados", "Prullenbak", "Prullenmand", "Verwijderde items", "Papperskorgen"),
    *("Borttagna objekt", "Borttaget", "Papirkurv", "Slettet post", "Slettede elementer", "Roskakori", "Poistetut"),
    *("Kosz", "Elementy usunięte", "Koš", "Kôš", "Odstraněná pošta", "Kuka", "Lomtár", "Törölt elemek", "Smeće"),
    *("Coș de gunoi", "Elemente șterse", "Çöp", "Silinmiş Öğeler", "Корзина", "Удаленные", "Удалённые", "Кошик"),
    *("Видалені", "Кошче", "Κάδος", "Διαγραμμένα", "Prügikast", "Šiukšlinė", "Miskaste", "Sampah", "Thùng rác"),
    *("ゴミ箱", "ごみ箱", "削除済み", "已删除", "垃圾桶", "垃圾箱", "废件箱", "刪除的郵件", "휴지통", "지운 편지함"),
    *("אשפה", "פריטים שנמחקו", "المهملات", "سلة المهملات", "العناصر المحذوفة", "ถังขยะ"),
)
SENT_NAMES = (
    *("Sent", "Sent-Mail", "Outbox", "Unsent", "Gesendet", "Gesendete", "Postausgang", "Envoyés", "Éléments envoyés"),
    *("Messages envoyés", "Enviados", "Enviadas", "Elementos enviados", "Itens Enviados", "Inviati", "Inviata"),
    *("Posta inviata", "Verzonden", "Skickat", "Sendt", "Sendte", "Lähetetyt", "Wysłane", "Elementy wysłane"),
    *("Odeslané", "Odeslaná pošta", "Elküldött", "Trimise", "Gönderilmiş", "Отправленные", "Надіслані"),
    *("Απεσταλμένα", "送信済み", "送信済みアイテム", "送信済みメール"),
    *("已发送", "已发送邮件", "寄件備份", "보낸편지함"),
)
DRAFTS_NAMES = (
    *("Drafts", "Draft", "Templates", "Notes", "Chat", "Chats", "Entwürfe", "Entwurf", "Vorlagen", "Brouillons"),
    *("Brouillon", "Borradores", "Rascunhos", "Bozze", "Concepten", "Utkast", "Kladder", "Luonnokset", "Koncepty"),
    *("Wersje robocze", "Kopie robocze", "Piszkozatok", "Ciorne", "Taslaklar", "Черновики", "Чернетки", "Πρόχειρα"),
    *("下書き", "草稿", "草稿箱", "임시보관함"),
)
